"""SQLAlchemy 2 over psycopg 3, with their defaults: what an application does with an ORM."""

import uuid
from datetime import datetime, timedelta
from decimal import Decimal

from sqlalchemy import (CheckConstraint, Column, ForeignKey, ForeignKeyConstraint, Identity, Numeric,
                        String, Table, any_, create_engine, func, insert, select, text, union)
from sqlalchemy.dialects.postgresql import insert as upsert
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import (DeclarativeBase, Mapped, Session, joinedload, mapped_column, relationship,
                            selectinload, subqueryload)


class Base(DeclarativeBase):
    pass


book_tags = Table("book_tags", Base.metadata,
                  Column("book", ForeignKey("books.id", ondelete="CASCADE"), primary_key=True),
                  Column("tag", ForeignKey("tags.id"), primary_key=True))


class Author(Base):
    __tablename__ = "authors"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(40), unique=True)
    visits: Mapped[int] = mapped_column(server_default="0")
    joined: Mapped[datetime] = mapped_column(server_default=func.now())
    books: Mapped[list["Book"]] = relationship(back_populates="author", order_by="Book.id")


class Book(Base):
    __tablename__ = "books"
    __table_args__ = (CheckConstraint("price >= 0"), {"comment": "What is for sale"})
    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    author_id: Mapped[int] = mapped_column(ForeignKey("authors.id"), index=True)
    price: Mapped[Decimal] = mapped_column(Numeric(8, 2))
    loan: Mapped[timedelta] = mapped_column(default=timedelta(days=14, seconds=1))
    author: Mapped[Author] = relationship(back_populates="books")
    tags: Mapped[list["Tag"]] = relationship(secondary=book_tags, order_by="Tag.label")


class Tag(Base):
    __tablename__ = "tags"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    label: Mapped[str]


class Shelf(Base):
    __tablename__ = "shelves"
    room: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    boxes: Mapped[list["Box"]] = relationship()


class Box(Base):
    __tablename__ = "boxes"
    __table_args__ = (ForeignKeyConstraint(["room", "shelf"], ["shelves.room", "shelves.number"]),)
    id: Mapped[int] = mapped_column(primary_key=True)
    room: Mapped[int]
    shelf: Mapped[int]


engine = create_engine("postgresql+psycopg://")


def resize(size):
    with engine.connect() as admin:
        assert admin.scalar(text("SELECT pg_resize_shared_buffers(:size)"), {"size": size}) == size


# The second call finds that the tables exist.
Base.metadata.create_all(engine)
Base.metadata.create_all(engine)

with Session(engine) as session, session.begin():
    tags = [Tag(label="new"), Tag(label="old")]
    session.add_all(Author(name=f"a{n:03}", books=[Book(price=n, tags=tags), Book(price=n + 1)])
                    for n in range(100))
    session.add_all(Shelf(room=n % 2, number=n, boxes=[Box() for _ in range(n)]) for n in range(4))
    session.flush()
    resize("32MB")
    names = [{"name": f"b{n}"} for n in range(1200)]
    ids = session.scalars(insert(Author).returning(Author.id, sort_by_parameter_order=True), names)
    assert ids.all() == list(range(101, 1301))
    resize("256kB")

with Session(engine) as session:
    assert session.query(Author).count() == 1300
    assert session.query(Author).join(Book).filter(Book.price > 98).distinct().count() == 2
    totals = select(func.count().filter(Book.price < 1), func.sum(Book.loan), func.max(Book.price) / 8)
    assert session.execute(totals).one() == (1, timedelta(days=2800, seconds=200), Decimal("12.5"))
    recent = Author.joined > func.now() - timedelta(days=1)
    listed = select(Author.id).where(Author.id == any_([7, 9, 5000]), recent)
    assert session.scalars(union(listed, select(func.min(Book.id))).order_by("id")).all() == [1, 7, 9]

for load in joinedload, selectinload, subqueryload:
    with Session(engine) as session:
        page = select(Author).order_by(Author.name).offset(10).limit(3)
        authors = session.scalars(page.options(load(Author.books).options(load(Book.tags)))).unique().all()
        shelves = session.scalars(select(Shelf).options(load(Shelf.boxes))).unique().all()
    # Without a session, whatever was not loaded raises an error.
    assert [[book.price for book in author.books] for author in authors] == [[10, 11], [11, 12], [12, 13]]
    assert [[tag.label for tag in book.tags] for book in authors[0].books] == [["new", "old"], []]
    assert sorted((shelf.number, len(shelf.boxes)) for shelf in shelves) == [(n, n) for n in range(4)]

with Session(engine) as session, session.begin():
    with session.begin_nested():
        session.add(Author(name="kept"))
    for row, state in ((Author(name="kept"), "23505"), (Book(author_id=1, price=-1), "23514"),
                       (Book(author_id=9999, price=1), "23503")):
        try:
            with session.begin_nested():
                session.get(Author, 1).visits = 99
                session.flush()
                resize("8MB" if state == "23514" else "256kB")
                session.add(row)
            raise AssertionError(f"no {state}")
        except IntegrityError as error:
            assert error.orig.sqlstate == state, error
    assert session.get(Author, 1).visits == 0

    visit = upsert(Author).values([{"name": "kept", "visits": 2}, {"name": "fresh", "visits": 3}])
    added = {"visits": Author.visits + visit.excluded.visits}
    visit = visit.on_conflict_do_update(index_elements=[Author.name], set_=added)
    for expected in [2, 3], [4, 6]:
        assert session.scalars(visit.returning(Author.visits)).all() == expected
    ignored = upsert(Author).values(name="kept").on_conflict_do_nothing().returning(Author.id)
    assert session.scalar(ignored) is None
    session.delete(session.get(Book, 1))

with Session(engine) as session:
    assert (session.query(Author).count(), session.query(book_tags).count()) == (1302, 198)

Base.metadata.drop_all(engine)
