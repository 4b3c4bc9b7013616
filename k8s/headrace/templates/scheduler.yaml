{{- $name := include "headrace.name" . }}
{{- $own := .Values.scheduler }}
{{- $etcd := .Values.etcd }}
{{- $isAlone := eq $etcd.mode "none" }}
{{- $isExternal := eq $etcd.mode "external" }}
{{- if and $isAlone (gt (int $own.replicas) 1) }}
{{- fail "More than one scheduler needs etcd. Set etcd.mode to bundled or external." }}
{{- end }}
{{- if and $isExternal (not (and $etcd.external.endpoints $etcd.external.tlsSecret)) }}
{{- fail "An external etcd needs etcd.external.endpoints and etcd.external.tlsSecret." }}
{{- end }}
{{- if and $isExternal (ne (empty $etcd.external.user) (empty $etcd.external.passwordSecret)) }}
{{- fail "etcd.external.user and etcd.external.passwordSecret go together." }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "headrace.metadata" (list . "scheduler") | nindent 2 }}
spec:
  serviceName: {{ $name }}-schedulers
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "headrace.selector" (list . "scheduler") | nindent 6 }}
  template:
    {{- include "headrace.pod" (list . "scheduler" $own) | nindent 4 }}
      containers:
        - name: scheduler
          {{- include "headrace.container" . | nindent 10 }}
          args:
            - scheduler
            - --advertise=$(POD_NAME).{{ include "headrace.host" (list . "schedulers") }}
            - --port=7177
            - --connect-port=15002
            {{- include "headrace.args" . | nindent 12 }}
            {{- if $isAlone }}
            - --state-dir=/state/jobs
            {{- else }}
            {{- $urls := $isExternal | ternary $etcd.external.endpoints (include "headrace.etcdUrls" (list . 2379) | fromJsonArray) }}
            - {{ printf "--etcd=%s" (join "," $urls) | quote }}
            - --etcd-tls-dir=/var/run/secrets/headrace/etcd
            - {{ printf "--etcd-prefix=%s" ($etcd.external.prefix | default (printf "/headrace/%s/%s" .Release.Namespace .Release.Name)) | quote }}
            {{- end }}
            {{- if and $isExternal $etcd.external.user }}
            - {{ printf "--etcd-user=%s" $etcd.external.user | quote }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- if and $isExternal $etcd.external.user }}
            - name: HEADRACE_ETCD_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote $etcd.external.passwordSecret }}, key: password}
            {{- end }}
            {{- include "headrace.env" . | nindent 12 }}
          ports:
            - {name: jobs, containerPort: 7177}
            - {name: https, containerPort: 4040}
            - {name: connect, containerPort: 15002}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            {{- include "headrace.volumeMounts" . | nindent 12 }}
            {{- if $isAlone }}
            - {name: state, mountPath: /state}
            {{- else }}
            - {name: etcd, mountPath: /var/run/secrets/headrace/etcd, readOnly: true}
            {{- end }}
      volumes:
        {{- include "headrace.volumes" . | nindent 8 }}
        - {name: scratch, emptyDir: {}}
        {{- if not $isAlone }}
        - name: etcd
          secret:
            secretName: {{ $isExternal | ternary $etcd.external.tlsSecret (printf "%s-etcd-client" $name) | quote }}
            defaultMode: 0440
        {{- else if $own.persistence.enabled }}
        - name: state
          persistentVolumeClaim: {claimName: {{ $name }}-state}
        {{- else }}
        - {name: state, emptyDir: {}}
        {{- end }}
---
# What clients and executors dial. A standby sends them on to the leader.
apiVersion: v1
kind: Service
metadata:
  {{- include "headrace.metadata" (list . "scheduler") | nindent 2 }}
  {{- with $own.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $own.service.type }}
  selector: {{- include "headrace.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: jobs, port: 7177}
    - {name: https, port: 4040}
    - {name: connect, port: 15002}
---
# Gives each scheduler the name that it advertises.
apiVersion: v1
kind: Service
metadata: {{- include "headrace.metadata" (list . "scheduler" "schedulers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "headrace.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: jobs, port: 7177}
---
{{ include "headrace.disruptionBudget" (list . "scheduler" 1) }}
{{- if and $isAlone $own.persistence.enabled }}
---
# Not a claim template, which could not be dropped when an upgrade turns etcd on.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "headrace.metadata" (list . "scheduler" "state") | nindent 2 }}
spec: {{- include "headrace.claim" $own.persistence | nindent 2 }}
{{- end }}
