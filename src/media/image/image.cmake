# Optional libraries for images.
