site_name: jaxdist
site_dir: build/site
use_directory_urls: false  # so that the site can be read straight from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Overview: index.md
  - Sizes that change: [training.md, export.md, serving.md, sizes.md]
  - Ops: [resize.md, warping.md, normalization.md, probability.md, arithmetic.md, errors.md, porting.md]
  - Hardware: [devices.md, performance.md]
  - Reference: [reference/shape_poly.md, reference/jaxdist.md]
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
