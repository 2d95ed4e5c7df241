config:
  talos-proxmox:configFile: config/config.yml
  talos-proxmox:versionsFile: versions.yaml
