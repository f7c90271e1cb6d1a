package io.cacheaside.internal.near;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.stream.Stream;

/** What NEAR LIST and the server's log call this process. */
final class ProcessName {
  private static final int MOST_BYTES = 128;

  private ProcessName() {}

  static String find() {
    String pid = "/" + ProcessHandle.current().pid();
    String host = host().strip().replaceAll("[^!-~]", "?");
    return host.substring(0, Math.min(host.length(), MOST_BYTES - pid.length())) + pid;
  }

  /** The JDK tells the host's name only after a look-up, which can take seconds. */
  private static String host() {
    try {
      return Files.readString(Path.of("/proc/sys/kernel/hostname"));
    } catch (IOException e) {
      return Stream.of("COMPUTERNAME", "HOSTNAME")
          .map(System::getenv)
          .filter(Objects::nonNull)
          .findFirst()
          .orElse("unknown");
    }
  }
}
