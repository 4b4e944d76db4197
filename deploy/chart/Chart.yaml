apiVersion: v2
name: stillskip
description: A stillskip fleet on a Redis that you provide
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
