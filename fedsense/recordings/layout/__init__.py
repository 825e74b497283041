"""Which files there are, whose they are, and which of them form one recording."""
