site_name: rayca
site_description: Causal model-based reinforcement learning from logged data, on Ray
use_directory_urls: false  # so that the pages open from the disk
exclude_docs: /site/
hooks: [docs/site/hooks.py]
extra_css: [style.css]

theme:
  name: material
  font: false  # its fonts would come from the network
  palette: {primary: blue grey}
  features: [content.code.copy, navigation.footer, navigation.sections]
extra: {generator: false}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_", "!^model_config$"]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# The pages that docs/ lacks come from docs/site/hooks.py.
nav:
  - Home: index.md
  - Concepts: concepts.md
  - Tutorials:
      - One decision: tutorial_decision.md
      - A confounded log: tutorial_confounded.md
      - Treating sepsis: tutorial_sepsis.md
      - The next trial: tutorial_next_trial.md
      - A plant: tutorial_plant.md
      - Several sites: tutorial_sites.md
  - From data to use:
      - data.md
      - studies.md
      - which_study.md
      - verdicts.md
      - Assessing and planning: next_trial.md
      - deployment.md
  - Experiments and scale:
      - sweeps.md
      - tasks.md
      - Plug-ins: plugins.md
      - Ray and clusters: cluster.md
      - large_logs.md
  - Methods:
      - effects.md
      - latent.md
      - sequence.md
      - structural.md
      - control.md
      - policies.md
      - evaluation.md
  - Evidence:
      - results.md
      - papers.md
      - speed.md
  - Reference:
      - Conventions: api.md
      - reference/commands.md
      - reference/functions.md
      - reference/objects.md
      - reference/findings.md
      - reference/plugins.md
      - formats.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
