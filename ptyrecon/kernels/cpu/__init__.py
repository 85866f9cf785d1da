"""The kernel and the object's update, compiled for CPUs on installation where there is a C compiler."""
