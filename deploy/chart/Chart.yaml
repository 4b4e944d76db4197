apiVersion: v2
name: stillskip
description: A stillskip fleet on a Redis that you provide
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
