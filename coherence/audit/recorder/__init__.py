"""The library that is preloaded into the application. It records calls, and judges nothing."""
