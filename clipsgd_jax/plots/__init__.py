"""The one style of all figures, the pictures of a sweep, and the commands' charts."""
