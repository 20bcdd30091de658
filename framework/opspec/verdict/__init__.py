"""Whether a result is right, and the words for how it is wrong."""
