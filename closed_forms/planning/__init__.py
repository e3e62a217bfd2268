"""The mathematics of planning a survey: power, allocation and privacy."""
