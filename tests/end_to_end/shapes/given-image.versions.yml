images/base/file: local:import/our-talos.qcow2
images/base/installer: registry.example.net/talos/installer
