"""The library that is preloaded into the application. It writes down calls, and holds no rule."""
