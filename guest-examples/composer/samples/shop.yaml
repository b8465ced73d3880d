apiVersion: example.com/v1
kind: Composition
metadata:
  name: shop
spec:
  parts:
    - name: settings
      dependsOn: [greeting]
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: shop-settings}
        data: {currency: EUR}
    - name: greeting
      object:
        apiVersion: example.com/v1
        kind: Note
        metadata: {name: shop-greeting}
        spec: {text: Welcome}
