"""config.yml and versions.yaml as frozen, validated models."""
