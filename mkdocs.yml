site_name: ms_ops
site_dir: build/site
theme: readthedocs
hooks: [docs/site.py]
exclude_docs: site.py
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
nav:
  - Home: index.md
  - Operators: [api.md, stft.md, point-clouds.md, perplexity.md, custom-operators.md]
  - Gradients: [gradients.md, layers.md, checker.md]
  - Running it: [backends.md, deployment.md, ascend.md, performance.md]
  - Help: [porting.md, troubleshooting.md, architecture.md]
  - Reference: reference.md
