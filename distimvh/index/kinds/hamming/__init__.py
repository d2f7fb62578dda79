"""The Hamming kind of index: any two codes compare, and a search scans every code."""
