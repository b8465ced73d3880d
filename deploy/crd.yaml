apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: wasmcontrollers.trimtab.dev
spec:
  group: trimtab.dev
  names:
    kind: WasmController
    plural: wasmcontrollers
    shortNames:
    - wc
    singular: wasmcontroller
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.active.name
      name: Module
      type: string
    - jsonPath: .status.active.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs the controllers in one WebAssembly module.
        properties:
          spec:
            description: Runs the controllers in one WebAssembly module.
            properties:
              cacheSyncTimeout:
                default: 2m
                description: >-
                  How long the first lists may take before that is reported as a failure. The
                  default is `2m`.
                nullable: true
                type: string
              config:
                description: Given to every run. A change wakes every object.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              crds:
                default: Apply
                description: >-
                  Whether to apply the module's CRDs. The default is `Apply`. They are never
                  deleted.
                enum:
                - Apply
                - Skip
                - null
                nullable: true
                type: string
              deletionPolicy:
                default: Wait
                description: >-
                  What deleting this does to objects that hold its finalizer. The default is
                  `Wait`.
                enum:
                - Wait
                - Orphan
                - null
                nullable: true
                type: string
              dependsOn:
                description: >-
                  WasmControllers in this namespace that must be Ready before a new module or
                  spec is taken.
                items:
                  properties:
                    name:
                      description: The other WasmController's name.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                nullable: true
                type: array
              egress:
                description: >-
                  The origins outside the cluster that the module may call. Their hosts must be
                  in the engine's --allowed-hosts.
                items:
                  properties:
                    caSecret:
                      description: A Secret in this namespace whose ca.crt replaces the system's authorities.
                      nullable: true
                      type: string
                    headersSecret:
                      description: >-
                        A Secret in this namespace whose keys and values are sent as headers. The
                        module never sees them.
                      nullable: true
                      type: string
                    origin:
                      description: Such as https://api.example.com, with no path.
                      maxLength: 512
                      pattern: ^https?://
                      type: string
                  required:
                  - origin
                  type: object
                maxItems: 32
                nullable: true
                type: array
              leaderElection:
                default: true
                description: False runs the module on every replica. The default is true.
                nullable: true
                type: boolean
              limits:
                description: What each run may take.
                nullable: true
                properties:
                  cpuTime:
                    description: The default is `5s`.
                    nullable: true
                    type: string
                  hostCalls:
                    description: The default is 10000.
                    format: int32
                    nullable: true
                    type: integer
                  memory:
                    description: The default is `128Mi`.
                    nullable: true
                    type: string
                  timeout:
                    description: Wall-clock time. The default is `1m`.
                    nullable: true
                    type: string
                type: object
              module:
                description: Where the module comes from. Give exactly one source.
                properties:
                  configMap:
                    description: A ConfigMap in this namespace.
                    nullable: true
                    properties:
                      key:
                        description: The default is its only key. The module may be gzipped.
                        nullable: true
                        type: string
                      name:
                        description: The ConfigMap's name.
                        type: string
                    required:
                    - name
                    type: object
                  file:
                    description: A file in the engine's --module-dir, which is reloaded when it changes.
                    nullable: true
                    properties:
                      path:
                        description: Relative to --module-dir.
                        type: string
                    required:
                    - path
                    type: object
                  http:
                    description: A URL whose host is in the engine's --allowed-hosts.
                    nullable: true
                    properties:
                      url:
                        description: Where to get the module, plain or gzipped.
                        maxLength: 4096
                        pattern: ^https?://
                        type: string
                    required:
                    - url
                    type: object
                  oci:
                    description: An artifact in a registry whose host is in the engine's --allowed-hosts.
                    nullable: true
                    properties:
                      insecure:
                        description: Speaks plain HTTP to the registry.
                        nullable: true
                        type: boolean
                      interval:
                        default: 5m
                        description: How often a tag is looked up.
                        nullable: true
                        type: string
                      pullSecret:
                        description: A kubernetes.io/dockerconfigjson Secret in this namespace.
                        nullable: true
                        type: string
                      ref:
                        description: >-
                          Such as registry.example.com/note:1.2. A tag is followed, and a digest is
                          pinned.
                        maxLength: 512
                        type: string
                    required:
                    - ref
                    type: object
                  sha256:
                    description: The digest that the uncompressed module must have.
                    nullable: true
                    pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                    type: string
                  verify:
                    description: The artifact must have a cosign signature.
                    nullable: true
                    properties:
                      publicKeySecret:
                        description: A Secret in this namespace with one or more public keys in PEM, under any keys.
                        type: string
                    required:
                    - publicKeySecret
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give exactly one of configMap, file, http and oci
                  rule: "[has(self.configMap), has(self.file), has(self.http), has(self.oci)].exists_one(given, given)"
                - message: an http source needs sha256
                  rule: "!has(self.http) || has(self.sha256)"
                - message: verify needs an oci source
                  rule: "!has(self.verify) || has(self.oci)"
              objectMetrics:
                description: Keeps the gotk_* series for each reconciled object.
                nullable: true
                type: boolean
              resync:
                default: 10h
                description: >-
                  How often every object runs although nothing changed. The default is `10h`; `0`
                  is never.
                nullable: true
                type: string
              retry:
                description: How failed runs are retried.
                nullable: true
                properties:
                  baseDelay:
                    description: >-
                      The pause after a first failure, which then doubles. The default is the
                      engine's --min-retry-delay.
                    nullable: true
                    type: string
                  burst:
                    description: Retries before `qps` applies. The default is 100.
                    format: int32
                    nullable: true
                    type: integer
                  maxDelay:
                    description: The longest pause. The default is the engine's --max-retry-delay.
                    nullable: true
                    type: string
                  maxRetries:
                    description: >-
                      After this many retries an object is left until it next changes. The default is
                      no end.
                    format: int32
                    nullable: true
                    type: integer
                  qps:
                    description: Retries a second, over all objects. The default is 10.
                    format: double
                    nullable: true
                    type: number
                type: object
              scope:
                description: The part of the cluster to work in. The default is all of it.
                nullable: true
                properties:
                  labelSelector:
                    description: >-
                      Only the reconciled objects that match. One that leaves is handed on, not
                      finalized.
                    nullable: true
                    type: string
                  namespaces:
                    description: Only these namespaces.
                    items:
                      type: string
                    maxItems: 100
                    nullable: true
                    type: array
                type: object
              serviceAccountName:
                default: default
                description: >-
                  The ServiceAccount in this namespace as which every request is made. The
                  default is `default`.
                nullable: true
                type: string
              suspend:
                description: Starts no runs, and keeps the caches and the queue.
                nullable: true
                type: boolean
              upgradeGate:
                description: >-
                  Tries a new module out in a dry run, and holds it if it would do too much.
                  Unset, there is no dry run.
                nullable: true
                properties:
                  approve:
                    description: The digest of a module that is taken with no dry run.
                    nullable: true
                    type: string
                  maxChanged:
                    description: >-
                      How many objects a new module may create or change. Its own objects' status
                      does not count. Unset is any number.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxDeleted:
                    description: How many objects it may delete. Unset is any number.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              workers:
                description: Runs at once, for each controller in the module. The default is 8.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - module
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              active:
                description: What was last accepted. It runs, also after a restart, while the spec cannot.
                nullable: true
                properties:
                  controllers:
                    description: The module's controllers.
                    items:
                      properties:
                        apiVersion:
                          description: The version of the kind that it is for.
                          type: string
                        finalizer:
                          description: Whether it puts a finalizer on every object.
                          type: boolean
                        kind:
                          description: The kind that it is for.
                          type: string
                        name:
                          description: The controller's name.
                          type: string
                        selectors:
                          description: Its label, annotation and field selectors, with semicolons between them.
                          type: string
                        status:
                          description: Whether the engine keeps its objects' status.
                          type: boolean
                      required:
                      - apiVersion
                      - finalizer
                      - kind
                      - name
                      - selectors
                      - status
                      type: object
                    type: array
                  digest:
                    description: The module's digest.
                    type: string
                  name:
                    description: The name in its manifest.
                    type: string
                  spec:
                    description: The spec that it was accepted with, pinned to the digest.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  version:
                    description: The version in its manifest.
                    type: string
                  webhooks:
                    description: What is registered with the API server for it.
                    nullable: true
                    properties:
                      conversion:
                        description: The CRDs that it converts.
                        items:
                          type: string
                        type: array
                      mutating:
                        description: Whether it has a MutatingWebhookConfiguration.
                        type: boolean
                      validating:
                        description: Whether it has a ValidatingWebhookConfiguration.
                        type: boolean
                    required:
                    - conversion
                    - mutating
                    - validating
                    type: object
                required:
                - controllers
                - digest
                - name
                - spec
                - version
                type: object
              conditions:
                description: Ready is true only when what the spec asks for is what runs.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              held:
                description: What a module that spec.upgradeGate holds would do.
                nullable: true
                properties:
                  changed:
                    description: Objects that it would create or change.
                    format: int32
                    type: integer
                  deleted:
                    description: Objects that it would delete.
                    format: int32
                    type: integer
                  digest:
                    description: The digest to approve.
                    type: string
                  examples:
                    description: Up to ten of those, the gravest first.
                    items:
                      type: string
                    type: array
                  failing:
                    description: Objects that are Ready and would fail.
                    format: int32
                    type: integer
                required:
                - changed
                - deleted
                - digest
                - examples
                - failing
                type: object
              history:
                description: The modules that ran before, the latest first.
                items:
                  properties:
                    digest:
                      description: The module's digest.
                      type: string
                    module:
                      description: Its source, pinned to the digest.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: The name in its manifest.
                      type: string
                    replacedAt:
                      description: When another module took its place.
                      type: string
                    version:
                      description: The version in its manifest.
                      type: string
                  required:
                  - digest
                  - module
                  - name
                  - replacedAt
                  - version
                  type: object
                nullable: true
                type: array
              lastHandledForceAt:
                description: The last value of the annotation reconcile.fluxcd.io/forceAt that was acted on.
                nullable: true
                type: string
              lastHandledReconcileAt:
                description: >-
                  The last value of the annotation reconcile.fluxcd.io/requestedAt that was acted
                  on.
                nullable: true
                type: string
              missingRules:
                description: What the ServiceAccount must be granted.
                items:
                  properties:
                    apiGroups:
                      description: As in a PolicyRule.
                      items:
                        type: string
                      type: array
                    namespace:
                      description: Where a Role must grant it. Without one it needs a ClusterRole.
                      nullable: true
                      type: string
                    resourceNames:
                      description: As in a PolicyRule.
                      items:
                        type: string
                      nullable: true
                      type: array
                    resources:
                      description: As in a PolicyRule.
                      items:
                        type: string
                      type: array
                    verbs:
                      description: As in a PolicyRule.
                      items:
                        type: string
                      type: array
                  required:
                  - apiGroups
                  - resources
                  - verbs
                  type: object
                nullable: true
                type: array
              observedGeneration:
                description: The last generation that was accepted or refused.
                format: int64
                nullable: true
                type: integer
              watches:
                description: What the controllers watch, declared and started.
                items:
                  properties:
                    apiVersion:
                      description: The version of the watched kind.
                      type: string
                    controller:
                      description: The controller that has it.
                      type: string
                    kind:
                      description: The watched kind.
                      type: string
                    name:
                      description: The name of a `watch`.
                      nullable: true
                      type: string
                    type:
                      description: "`for`, `owns` or `watch`."
                      type: string
                  required:
                  - apiVersion
                  - controller
                  - kind
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        required:
        - spec
        title: WasmController
        type: object
    served: true
    storage: true
    subresources:
      status: {}
