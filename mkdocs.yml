site_name: jaxdist
site_dir: build/site
use_directory_urls: false  # so that the site can be read straight from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - training.md
  - Symbolic sizes: [sizes.md, export.md, serving.md]
  - Images: [resize.md, warping.md, normalization.md]
  - Numbers: [probability.md, arithmetic.md]
  - In practice: [porting.md, errors.md, devices.md, performance.md]
  - Reference: [reference/jaxdist.md, reference/shape_poly.md]
  - architecture.md

validation:
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
