{{/*
A CA and the certificates that it signs, each in a Secret. What the cluster already holds is kept, so that an upgrade
changes no certificate unless its names or tls.generation have changed.

Takes `root`, `component`, `authority` (the end of the CA's name), and `certificates`: the end of each Secret's name,
with its `hosts` and `addresses`. With `public`, the CA's certificate also goes into a ConfigMap of that ending.
*/}}
{{- define "headrace.certificates" -}}
{{- $root := .root -}}
{{- $name := include "headrace.name" $root -}}
{{- $stored := (lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" $name .authority)).data -}}
{{- $ca := "" -}}
{{- if $stored -}}
{{- $ca = buildCustomCert (get $stored "tls.crt") (get $stored "tls.key") -}}
{{- else -}}
{{- $ca = genCA (printf "%s-%s" $name .authority) 7300 -}}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "headrace.metadata" (list $root .component .authority) | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- with .public }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "headrace.metadata" (list $root $.component .) | nindent 2 }}
data:
  ca.crt: {{ quote $ca.Cert }}
{{- end }}
{{- range $ending, $names := .certificates }}
{{- $request := list $ca.Cert $names $root.Values.tls.days $root.Values.tls.generation | toJson | sha256sum }}
{{- $old := lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" $name $ending) }}
{{- $data := $old.data }}
{{- if ne $request (dig "metadata" "annotations" "checksum/request" "" $old) }}
{{- $new := genSignedCert (printf "%s-%s" $name $ending) $names.addresses $names.hosts (int $root.Values.tls.days) $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "headrace.metadata" (list $root $.component $ending) | nindent 2 }}
  annotations:
    checksum/request: {{ quote $request }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end -}}
