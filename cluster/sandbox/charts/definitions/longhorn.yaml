Volume: {api: longhorn.io/v1beta2, namespaced: true, spec: object}
InstanceManager: {api: longhorn.io/v1beta2, namespaced: true, spec: object}
Replica: {api: longhorn.io/v1beta2, namespaced: true, spec: object}
Setting: {api: longhorn.io/v1beta2, namespaced: true, value: string}
Node: {api: longhorn.io/v1beta2, namespaced: true, spec: object}
