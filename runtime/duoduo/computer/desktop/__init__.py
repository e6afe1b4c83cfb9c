"""The child process that uses desktop apps, through their accessibility trees."""
