// A shared library with a known build ID, which is neither a driver nor NVRTC.

int Unrelated() { return 0; }
