"""Where each pod's cgroups are, what this kernel can do, and sampling."""
