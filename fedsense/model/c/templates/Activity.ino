// Prints each window's label on the serial port. Fill in read_sensors for your board.
#include <fedsense.h>

#ifndef FEDSENSE_SAMPLE_RATE
#error "Export the model again with its rate, as in sample-rate=50."
#endif

const unsigned long PERIOD = 1000000 / FEDSENSE_SAMPLE_RATE;  // microseconds
unsigned long last;

// Give the channels in the order of fedsense_channels, in the units of the training data.
void read_sensors(float sample[FEDSENSE_CHANNELS]) {
  for (int i = 0; i < FEDSENSE_CHANNELS; i++) sample[i] = NAN;
}

void setup() {
  Serial.begin(115200);
  last = micros();
}

// A window takes longer to judge than one PERIOD, so let the sensor's own buffer hold the samples meanwhile.
void loop() {
  if (micros() - last < PERIOD) return;
  last += PERIOD;
  float sample[FEDSENSE_CHANNELS];
  fedsense_answer answer;
  read_sensors(sample);
  if (fedsense_push(sample, &answer)) Serial.println(fedsense_labels[answer.label]);
}
