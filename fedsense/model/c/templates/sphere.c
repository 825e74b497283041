/* Brings the features to the length that they would have at 1 with their main axes damped. The damping
 * itself is part of the head's weights. */
static void sphere(void) {
    float along[AXES];
    for (int i = 0; i < FEATURES; i++) features[i] -= sphere_centre[i];
    multiply(&sphere_axes, features, along);
    const float length = sqrtf(fabsf(dot(features, features, FEATURES) - dot(along, along, AXES)));
    for (int i = 0; i < FEATURES; i++) features[i] /= length + 1e-30f;
}
