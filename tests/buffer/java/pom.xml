<?xml version="1.0" encoding="UTF-8"?>
<!-- Only formats and lints. ../run compiles these sources against the client in this checkout. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.cacheaside</groupId>
    <artifactId>cacheaside-near-faults</artifactId>
    <version>0.1.0</version>
    <relativePath>../../near/java</relativePath>
  </parent>
  <artifactId>cacheaside-buffer-faults</artifactId>
</project>
