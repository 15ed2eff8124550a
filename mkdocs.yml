site_name: ppmle
site_description: Maximum likelihood for PyMC models, set beside the posterior

theme:
  name: material
  font: false # the site loads nothing from elsewhere
  features: [navigation.sections, content.code.copy]

nav:
  - Start:
      - index.md
      - tutorial.md
      - examples.md
      - coming-from.md
  - Fit:
      - fitting.md
      - findings.md
      - restrictions.md
      - hierarchical.md
      - discrete-latents.md
      - distributions.md
      - bambi.md
  - Infer:
      - intervals-and-tests.md
      - small-samples.md
      - robust-errors.md
      - model-choice.md
      - prediction.md
      - terms-and-means.md
      - survival.md
      - resampling.md
  - Compare and share:
      - posterior.md
      - other-priors.md
      - sampling.md
      - plots.md
      - report.md
      - saving.md
      - command-line.md
  - Scale:
      - performance.md
      - scaling-out.md
  - Look up:
      - methods.md
      - judging-priors.md
      - reference.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - tests/manual/check_reference.py

markdown_extensions:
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
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "!^(require_model|solved|calibration)$"]
            docstring_options:
              returns_multiple_items: false # or each line becomes a row of its own
