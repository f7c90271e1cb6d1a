package consumer;

import java.io.Serializable;

record Shop(long id, String name, long version) implements Serializable {}
