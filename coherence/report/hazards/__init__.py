"""The patterns that give wrong data, or work only by luck, and their fixes."""
