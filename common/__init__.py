"""What the server and the devices share. Private: import from `fedsense`."""
