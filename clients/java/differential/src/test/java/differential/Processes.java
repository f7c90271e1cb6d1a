package differential;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import org.awaitility.Awaitility;
import org.springframework.util.Assert;
import org.springframework.util.FileSystemUtils;

/** Throwaway servers, whose files and processes end with the JVM. */
final class Processes {
  static final String HOST = "127.0.0.1";
  static final Path DIRECTORY = temporaryDirectory();

  private static final List<Process> STARTED = new CopyOnWriteArrayList<>();

  static {
    Runtime.getRuntime().addShutdownHook(new Thread(Processes::stopAll));
  }

  private Processes() {}

  /** Runs a command to its end. */
  static void run(List<String> command) {
    Path log = newLog();
    Assert.state(start(command, log).onExit().join().exitValue() == 0, () -> read(log));
  }

  /** Starts a server, and returns once it has logged the line. */
  static Process serve(List<String> command, String readyLine) {
    Path log = newLog();
    Process server = start(command, log);
    Awaitility.await()
        .atMost(Duration.ofMinutes(1))
        .until(() -> !server.isAlive() || read(log).contains(readyLine));
    Assert.state(server.isAlive(), () -> read(log));
    return server;
  }

  static int freePort() {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
      return socket.getLocalPort();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Process start(List<String> command, Path log) {
    try {
      Process process =
          new ProcessBuilder(command)
              .directory(DIRECTORY.toFile())
              .redirectErrorStream(true)
              .redirectOutput(log.toFile())
              .start();
      STARTED.add(process);
      return process;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Path newLog() {
    return DIRECTORY.resolve(UUID.randomUUID() + ".log");
  }

  private static String read(Path log) {
    try {
      return Files.readString(log);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static Path temporaryDirectory() {
    try {
      return Files.createTempDirectory("cacheaside-differential");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void stopAll() {
    for (Process process : STARTED) {
      process.descendants().forEach(ProcessHandle::destroyForcibly);
      process.destroyForcibly().onExit().join();
    }
    FileSystemUtils.deleteRecursively(DIRECTORY.toFile());
  }
}
