{{/* A pod template, up to its containers. Takes the root context, a component and that component's values. */}}
{{- define "headrace.pod" -}}
{{- $root := first . -}}
{{- $selector := include "headrace.selector" (initial .) -}}
{{- $own := last . -}}
{{- $isEtcd := eq (index . 1) "etcd" -}}
metadata:
  labels: {{- merge (fromYaml $selector) $own.podLabels | toYaml | nindent 4 }}
  {{- /* Certificates are read at start, so new ones need new pods. */}}
  {{- $certificates := $isEtcd | ternary (pick $root.Values.tls "days" "generation") $root.Values.tls | toJson | sha256sum }}
  annotations: {{- merge (dict "checksum/certificates" $certificates) $own.podAnnotations | toYaml | nindent 4 }}
spec:
  {{- if not $isEtcd }}
  serviceAccountName: {{ include "headrace.serviceAccount" $root | quote }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext: {{- toYaml $root.Values.podSecurityContext | nindent 4 }}
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $field, $value := pick $own "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- $selector | nindent 10 }}
{{- end -}}

{{- define "headrace.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* What a scheduler's and an executor's containers share. */}}
{{- define "headrace.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "headrace.containerSecurity" . }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
startupProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: https, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{- define "headrace.args" -}}
- {{ printf "--bind=%s" .Values.bindAddress | quote }}
- --http-port=4040
- --tls-dir=/var/run/secrets/headrace/tls
- --token-file=/var/run/secrets/headrace/token/token
- --log-format={{ .Values.logFormat }}
{{- range .Values.allowRoots }}
- {{ printf "--allow-root=%s" . | quote }}
{{- end }}
{{- if .Values.allowUdfs }}
- --allow-udfs
{{- end }}
{{- range $name, $value := .Values.conf }}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
{{- $isSecret := regexMatch `(?i)(password|secret|token|(secret|access|account)\.key)$|\.account\.key\.|\.fixed\.token\.|\.client\.secret\.` $name }}
{{- if and $isSecret (not (regexMatch `^\$\(\w+\)$` $text)) }}
{{- fail (printf "conf.%s would show in every pod's spec. Put it in a Secret, name that in envFrom, and write $(VARIABLE) here." $name) }}
{{- end }}
- {{ printf "--conf=%s=%s" $name $text | quote }}
{{- end }}
{{- end -}}

{{- define "headrace.env" -}}
- {name: TMPDIR, value: /scratch}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "headrace.volumeMounts" -}}
- {name: tls, mountPath: /var/run/secrets/headrace/tls, readOnly: true}
- {name: token, mountPath: /var/run/secrets/headrace/token, readOnly: true}
- {name: scratch, mountPath: /scratch}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "headrace.volumes" -}}
- name: tls
  secret: {secretName: {{ include "headrace.nodeSecret" . | quote }}, defaultMode: 0440}
- name: token
  secret: {secretName: {{ include "headrace.tokenSecret" . | quote }}, defaultMode: 0440}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* A claim's spec. Takes values with `size` and `storageClassName`. */}}
{{- define "headrace.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ .size }}}
{{- with .storageClassName }}
storageClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{/* Takes the root context, a component, and how many of its pods may be stopped at once. */}}
{{- define "headrace.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "headrace.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: {{ last . }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "headrace.selector" (initial .) | nindent 6 }}
{{- end -}}

{{- define "headrace.executorCores" -}}
{{- $resources := .Values.executor.resources -}}
{{- $cpu := ($resources.limits).cpu | default ($resources.requests).cpu -}}
{{- $cpu = required "executor.resources needs a CPU request or limit, which sets --cores." $cpu | toString -}}
{{- divf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1000 1) | ceil | int -}}
{{- end -}}

{{- define "headrace.executorMebibytes" -}}
{{- $limit := required "executor.resources needs a memory limit, which sets --memory." (.Values.executor.resources.limits).memory -}}
{{- $unit := regexFind "[A-Za-z]+" $limit -}}
{{- $bytes := get (dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776) $unit -}}
{{- $mebibytes := divf (mulf (trimSuffix $unit $limit) $bytes .Values.executor.memoryPercent) 100 1048576 | int -}}
{{- if lt $mebibytes 256 -}}
{{- fail (printf "executor.resources.limits.memory leaves %d MiB for --memory, which needs 256." $mebibytes) -}}
{{- end -}}
{{- $mebibytes -}}
{{- end -}}
