package service;

import jakarta.persistence.AttributeConverter;
import jakarta.persistence.CascadeType;
import jakarta.persistence.Convert;
import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import jakarta.persistence.ManyToOne;

/** An entity that can refer to one that has no id yet. */
@Entity
public class Basket {
  @Id
  @GeneratedValue(strategy = GenerationType.IDENTITY)
  private Long id;

  @ManyToOne(cascade = CascadeType.ALL)
  private Basket next;

  @Convert(converter = NoteText.class)
  private Note note = new Note("");

  /** It has no equals(), so Hibernate takes it for changed at every flush. */
  static final class Note {
    private final String text;

    Note(String text) {
      this.text = text;
    }
  }

  /** Keeps a note in a column. */
  public static final class NoteText implements AttributeConverter<Note, String> {
    @Override
    public String convertToDatabaseColumn(Note note) {
      return note.text;
    }

    @Override
    public Note convertToEntityAttribute(String text) {
      return new Note(text);
    }
  }

  public Long getId() {
    return id;
  }

  public void setNext(Basket next) {
    this.next = next;
  }
}
