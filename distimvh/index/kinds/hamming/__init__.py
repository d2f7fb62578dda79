"""One Hamming space: any two codes compare, and a search scans them all."""
