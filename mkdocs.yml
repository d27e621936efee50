site_name: oddsmith
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true, pygments_lang_class: true}
  - toc: {permalink: true, toc_depth: 3}
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - cyclopts
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "!^(document|tables|bind|sides)$"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - "Guides: models":
      - guides/binary.md
      - guides/ordinal.md
      - guides/multinomial.md
      - guides/counts.md
      - guides/multilevel.md
      - guides/gee.md
      - guides/fixed-effects.md
      - guides/matched.md
      - guides/bayes.md
      - guides/penalised.md
  - "Guides: designs and data":
      - guides/clusters.md
      - guides/surveys.md
      - guides/missing-data.md
      - guides/hard-data.md
      - guides/large-data.md
  - "Guides: after the fit":
      - guides/inference.md
      - guides/predictions.md
      - guides/comparisons.md
      - guides/checks.md
      - guides/output.md
  - "Guides: whole studies":
      - guides/paper.md
      - guides/prediction-models.md
  - "Guides: other tools":
      - guides/table-one.md
      - guides/crosstab.md
      - guides/growth.md
      - guides/sklearn.md
  - Reference:
      - reference/data.md
      - reference/formulas.md
      - reference/kinds-of-fit.md
      - reference/notes.md
      - reference/predictions.md
      - reference/output.md
      - reference/validating.md
      - reference/imputation.md
      - reference/descriptive.md
      - reference/large-data.md
      - reference/saving.md
      - reference/commands.md
      - reference/analyses.md
      - reference/api.md
      - reference/translation.md
      - reference/limits.md
  - Methods:
      - methods/models.md
      - methods/estimation.md
      - methods/standard-errors.md
      - methods/tests.md
      - methods/comparisons.md
      - methods/diagnostics.md
      - methods/resampling.md
      - methods/multilevel.md
      - methods/gee.md
      - methods/fixed-effects.md
      - methods/surveys.md
      - methods/imputation.md
      - methods/pooling.md
      - methods/bayes.md
      - methods/penalised.md
      - methods/large-data.md
  - Evidence: [validation.md, benchmarks.md]
  - Development: [architecture.md, reference/saved-format.md]
