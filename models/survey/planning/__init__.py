"""Planning a survey, from a design and guesses at what it will find."""
