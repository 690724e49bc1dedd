"""A tiny Dart model, made from nothing, to show the mask at work."""
