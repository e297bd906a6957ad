"""The pytest plugin. It lives outside the package so that pytest starts without loading it."""
