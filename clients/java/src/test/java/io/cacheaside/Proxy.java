package io.cacheaside;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.springframework.util.StringUtils;

/** A TCP proxy on loopback that can hold back what the server sends, and keeps its sockets open. */
final class Proxy implements AutoCloseable {
  final int port;
  private final ServerSocket listener =
      Server.unchecked(() -> new ServerSocket(0, 50, InetAddress.getByName(Server.HOST)));
  private final Queue<Socket> sockets = new ConcurrentLinkedQueue<>();
  private final StringBuffer requests = new StringBuffer();
  private volatile Predicate<String> holds = request -> false;
  private volatile boolean isHolding;

  Proxy(Server server) {
    port = listener.getLocalPort();
    Waits.spawn(
        () ->
            Server.unchecked(
                () -> {
                  while (true) {
                    Socket client = listener.accept();
                    Socket upstream = new Socket(Server.HOST, server.port);
                    sockets.addAll(List.of(client, upstream));
                    AtomicReference<String> request = new AtomicReference<>("");
                    Waits.spawn(() -> pump(client, upstream, text -> request.set(note(text))));
                    Waits.spawn(() -> pump(upstream, client, reply -> awaitRelease(request.get())));
                  }
                }));
  }

  /** Holds back the replies on each connection whose last request has this in it. */
  void hold(String text) {
    holds = request -> request.contains(text);
  }

  void goSilent() {
    hold("");
  }

  private String note(String request) {
    requests.append(request);
    return request;
  }

  /** How many times a client has sent this word. */
  int count(String word) {
    return StringUtils.countOccurrencesOf(requests.toString(), "\n" + word + "\r");
  }

  boolean isHolding() {
    return isHolding;
  }

  void release() {
    holds = request -> false;
  }

  private void awaitRelease(String request) {
    while (holds.test(request)) {
      isHolding = true;
      Waits.sleep(1);
    }
  }

  private static Object pump(Socket from, Socket to, Consumer<String> beforeWrite) {
    return Server.unchecked(
        () -> {
          try (from;
              to) {
            to.setTcpNoDelay(true);
            InputStream in = from.getInputStream();
            byte[] buffer = new byte[65536];
            for (int length = in.read(buffer); length >= 0; length = in.read(buffer)) {
              beforeWrite.accept(new String(buffer, 0, length, ISO_8859_1));
              to.getOutputStream().write(buffer, 0, length);
            }
            return null;
          }
        });
  }

  @Override
  public void close() throws IOException {
    release();
    listener.close();
    cut();
  }

  /** Closes the connections that are open now. */
  void cut() throws IOException {
    for (Socket socket : sockets) {
      socket.close();
    }
  }
}
