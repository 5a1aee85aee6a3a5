title: "{{ name }}"
description: d
instructions: |
  {% if a %}
  b
  {% endif %}
extensions:
- type: builtin
  name: developer
- {type: platform, name: todo}
