"""Starting or joining Ray, and the devices and machines that it has."""
