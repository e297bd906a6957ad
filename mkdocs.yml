site_name: unitybridge
site_dir: build/site
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            # Several arguments may share one description, as in "sources, behavior: as in ...".
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - recipes/train.md
  - Tutorial: tutorial.md
  - from-mlagents-learn.md
  - Recipes:
      - recipes/fix-my-loop.md
      - recipes/pytorch.md
      - recipes/cleanrl.md
      - recipes/sb3.md
      - recipes/rllib.md
      - recipes/torchrl.md
      - recipes/demos.md
      - recipes/many-arenas.md
      - recipes/teams.md
      - recipes/pettingzoo.md
      - recipes/normalize.md
      - recipes/curriculum.md
      - recipes/log-and-resume.md
      - recipes/evaluate.md
      - recipes/video.md
      - recipes/editor.md
      - recipes/clusters.md
      - recipes/test-in-ci.md
      - recipes/ship-a-model.md
  - episodes.md
  - Reference:
      - install.md
      - players-and-spaces.md
      - command-line.md
      - errors.md
      - unity-package.md
      - fake-player.md
      - formats.md
      - figures.md
  - API:
      - api/unitybridge.md
      - api/wrappers.md
      - api/trainers.md
      - api/torch.md
      - api/demo.md
      - api/onnx.md
      - api/testing.md
  - For contributors:
      - architecture.md
      - testing.md
      - episode-channel.md
