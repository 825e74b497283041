"""What happens to uploads between a device's step and the server's update."""
