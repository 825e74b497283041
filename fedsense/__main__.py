"""`python -m fedsense`."""

from fedsense.cli import main

main()
