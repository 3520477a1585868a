// CMake needs one source. The first real one here takes its place.
