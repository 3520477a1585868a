# Optional libraries for audio.
