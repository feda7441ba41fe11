"""Sphinx configuration. `scripts/docs` builds the site, and needs no network to do so."""

import pytensor_bcast

project = "pytensor_bcast"
release = pytensor_bcast.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

# The pages use relative links to headings, as a git host does. MyST checks each one.
myst_heading_anchors = 4

default_role = "code"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"  # The docstrings give the types.
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
