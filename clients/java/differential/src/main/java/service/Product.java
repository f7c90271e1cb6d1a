package service;

import jakarta.persistence.ElementCollection;
import jakarta.persistence.Entity;
import jakarta.persistence.Id;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;

/** An entity that is cached as it is, lazy association and all. */
@Entity
public class Product implements Serializable {
  private static final long serialVersionUID = 1;

  @Id private long id;
  private String name;
  @ElementCollection private List<String> tags = new ArrayList<>();

  protected Product() {}

  public Product(long id, String name) {
    this.id = id;
    this.name = name;
  }

  public long getId() {
    return id;
  }

  public String getName() {
    return name;
  }

  public void setName(String name) {
    this.name = name;
  }

  public List<String> getTags() {
    return tags;
  }
}
