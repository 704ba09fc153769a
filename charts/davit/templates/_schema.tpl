{{/* Validates `config` against files/config.schema.json, which `davit schema` writes. */}}

{{/* Prints one line for each error. */}}
{{- define "davit.config.errors" -}}
{{- $schema := .Files.Get "files/config.schema.json" | fromJson }}
{{- $config := include "davit.config" . | fromJson }}
{{- include "davit.schema.value" (dict "value" $config "schema" $schema "path" "config" "key" "" "isMap" (kindIs "map" .Values.config)) }}
{{- end }}

{{/* Takes a value, its schema and path, the last key that the schema names, and isMap. */}}
{{- define "davit.schema.value" -}}
{{- $at := . }}
{{- $fit := dict }}
{{- $wanted := list }}
{{- range .schema.anyOf | default (list .schema) }}
  {{- $wanted = append $wanted (include "davit.schema.describe" .) }}
  {{- if and (not $fit) (include "davit.schema.fits" (list $at.value .)) }}{{ $fit = . }}{{ end }}
{{- end }}
{{- if not $fit }}
{{ .path }}: write {{ join ", or " $wanted }}
{{- else if kindIs "map" .value }}
  {{- range $fit.required }}
    {{- if kindIs "invalid" (index $at.value .) }}
{{ $at.path }}: add `{{ . }}`
    {{- end }}
  {{- end }}
  {{- range $key, $value := .value }}
    {{- $known := get ($fit.properties | default dict) $key }}
    {{- $path := printf "%s.%s" $at.path ($key | replace "\n" " ") }}
    {{- if and (eq $at.path "config") (hasPrefix "x-" $key) }}
    {{- else if not (or $known $fit.additionalProperties) }}
{{ $path }}: unknown key; remove it, or use one of: {{ keys ($fit.properties | default dict) | sortAlpha | join ", " }}
    {{- else if not (kindIs "invalid" $value) }}
      {{- $schema := $known | default $fit.additionalProperties }}
      {{- include "davit.schema.value" (dict "value" $value "schema" $schema "path" $path "key" (empty $known | ternary $at.key $key) "isMap" $at.isMap) }}
    {{- end }}
  {{- end }}
{{- else if kindIs "slice" .value }}
  {{- range $index, $value := .value }}
    {{- include "davit.schema.value" (dict "value" $value "schema" $fit.items "path" (printf "%s[%d]" $at.path $index) "key" $at.key "isMap" $at.isMap) }}
  {{- end }}
{{- else if and .isMap (eq (first $fit.type) "string") (not (kindIs "string" .value)) }}
  {{- include "davit.schema.spelling" . }}
{{- end }}
{{- end }}

{{/* Takes (list value form). davit reads every scalar as text, so quotes make no difference. */}}
{{- define "davit.schema.fits" -}}
{{- $value := index . 0 }}
{{- $form := index . 1 }}
{{- $type := first $form.type }}
{{- $text := include "davit.text" $value | lower }}
{{- $fits := true }}
{{- if or (kindIs "map" $value) (kindIs "invalid" $value) }}{{ $fits = eq $type "object" }}
{{- else if kindIs "slice" $value }}{{ $fits = eq $type "array" }}
{{- else if $form.enum }}{{ $fits = has $text (compact $form.enum | join " " | lower | splitList " ") }}
{{- else if eq $type "boolean" }}{{ $fits = has $text (list "true" "yes" "on" "false" "no" "off") }}
{{- else if has $type (list "integer" "number") }}
  {{- $number := trim $text | float64 }}
  {{- $fits = and (regexMatch "^ *[-+]?([0-9]+\\.?[0-9]*|\\.[0-9]+)(e[-+]?[0-9]+)? *$" $text) (ge $number $form.minimum) (le $number $form.maximum) (or (eq $type "number") (eq $number (floor $number))) }}
{{- else }}{{ $fits = eq $type "string" }}
{{- end }}
{{- if $fits }}true{{ end }}
{{- end }}

{{- define "davit.schema.describe" -}}
{{- $type := first .type }}
{{- if .enum }}one of {{ compact .enum | join ", " }}
{{- else if has $type (list "integer" "number") }}a {{ if eq $type "integer" }}whole {{ end }}number from {{ toJson .minimum }} to {{ toJson .maximum }}
{{- else }}{{ get (dict "string" "text" "boolean" "true or false" "array" "a list" "object" "a map") $type }}
{{- end }}
{{- end }}

{{/*
Helm has read as a number or a boolean what davit takes as text, and its spelling is lost: 8 may
have been 010, 1 may have been 1.0, and true may have been yes. That is harmless only in an amount,
an id, or a duration of zero, which needs no unit.
*/}}
{{- define "davit.schema.spelling" -}}
{{- $amounts := splitList " " "budget capacity diskOverhead evictionHard kubeReserved maxMemory memory memoryOverhead minMemory minSaving resources staticPods systemReserved" }}
{{- $ids := splitList " " "firewalls image mode networks placementGroup primaryIPs sshKeys" }}
{{- $durations := splitList " " "drainTimeout maxNodeProvisionTime minAge minLifetime olderThan paidHourMargin scaleDownUnneededTime scaleDownUnreadyTime unreadyFor" }}
{{- $isSafe := false }}
{{- if kindIs "bool" .value }}
{{- else if has .key $amounts }}{{ $isSafe = true }}
{{- else if has .key $durations }}{{ $isSafe = empty .value }}
{{- else if has .key $ids }}
  {{- /* A mode in octal, such as 0400, arrives as a decimal number below 512. */}}
  {{- $isOctal := and (eq .key "mode") (lt .value 512.0) }}
  {{- $isSafe = and (eq .value (floor .value)) (lt .value 9e15) (not $isOctal) }}
{{- end }}
{{- if not $isSafe }}
{{ .path }}: Helm turns this value into {{ toJson .value }}, which may not be what you wrote; quote it
{{- end }}
{{- end }}
