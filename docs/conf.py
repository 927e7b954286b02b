"""Sphinx configuration. Neither the build nor the HTML pages need a network connection."""

import re
from pathlib import Path

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.util import logging

import skvar

PROJECT_ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"index": "README.md", "changelog": "CHANGELOG.md"}
# The docstrings of these inherited methods refer to labels in scikit-learn's own manual.
EXCLUDED_METHOD_PATTERN = re.compile(r"get_metadata_routing|set_\w+_request|set_output")

logger = logging.getLogger(__name__)

project = "skvar"
release = skvar.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = ["_templates"]
default_role = "literal"

myst_heading_anchors = 4  # GitHub's anchors, which the links between the pages use

autodoc_typehints = "none"  # the docstrings give the types
autosummary_context = {"is_excluded_method": EXCLUDED_METHOD_PATTERN.fullmatch}
numpydoc_show_class_members = False  # the class template lists the methods
numpydoc_validation_checks = {
    *("GL06", "GL07", "GL08", "SS01"),  # a docstring with a summary and standard sections
    *("PR01", "PR02", "PR04", "PR07"),  # every parameter, with a type and a description
    *("RT01", "RT03"),  # the return value, with a description
}

html_math_renderer = "mathml"
html_show_copyright = False
html_theme_options = {"page_width": "1200px", "sidebar_width": "260px"}
toc_object_entries = False


def build_toctree(readme):
    """Return a toctree of the manual in the order of the table in `readme`, then any other page."""
    listed_pages = re.findall(r"^\| \[[^]]+\]\(docs/([\w-]+)\.md\)", readme, re.MULTILINE)
    manual_pages = {path.stem for path in PROJECT_ROOT.glob("docs/*.md")} - ROOT_PAGES.keys()
    pages = dict.fromkeys([*listed_pages, *sorted(manual_pages), "api", "changelog"])
    return "\n".join(["```{toctree}", ":hidden:", *pages, "```"])


def include_root_page(app, docname, source):
    """Replace the source of a stub in `ROOT_PAGES` by its file, with links relative to `docs/`."""
    if docname not in ROOT_PAGES:
        return
    text = (PROJECT_ROOT / ROOT_PAGES[docname]).read_text("utf-8")
    if docname == "index":
        text += f"\n{build_toctree(text)}\n"
    text = re.sub(r"\]\((?!\w+:|#)", "](../", text).replace("](../docs/", "](")
    source[0] = text.replace("](../CHANGELOG.md", "](changelog.md")


def check_public_names(app, env):
    """Warn about each name in an `__all__` that is missing from `api.rst`."""
    documented_names = env.domains["py"].objects
    for module in (skvar, skvar.datasets):
        for name in module.__all__:
            if f"{module.__name__}.{name}" not in documented_names:
                logger.warning(f"{module.__name__}.{name} is public; add it to docs/api.rst.")


def render_mathml(translator, node):
    """Write a math node as MathML, which browsers render without MathJax."""
    try:
        mathml = tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block))
    except MathError as error:
        logger.warning(f"Cannot convert {node.astext()!r} to MathML: {error}", location=node)
    else:
        translator.body.append(mathml)
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", include_root_page)
    app.connect("env-check-consistency", check_public_names)
    app.add_html_math_renderer("mathml", (render_mathml, None), (render_mathml, None))
