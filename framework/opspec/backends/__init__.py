"""The compilers and devices that cases run on."""
