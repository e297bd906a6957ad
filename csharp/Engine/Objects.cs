// A stand-in for as much of the engine as the package, its samples and the probes use.
using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using StandIn;

namespace UnityEngine
{
    public partial class Object
    {
        internal bool Destroyed;

        public virtual string name { get; set; }

        public static void Destroy(Object target) => World.DestroyLater(target);

        public static void DontDestroyOnLoad(Object target) { }

        // As in Unity, a destroyed object equals null.
        public static bool operator ==(Object a, Object b) => ReferenceEquals(Live(a), Live(b));

        public static bool operator !=(Object a, Object b) => !(a == b);

        public override bool Equals(object other) => ReferenceEquals(this, other);

        public override int GetHashCode() => base.GetHashCode();

        static Object Live(Object target) => target is { Destroyed: false } ? target : null;
    }

    public enum PrimitiveType { Sphere = 0, Cube = 3 }

    public sealed partial class GameObject : Object
    {
        internal readonly List<Component> Components = new List<Component>();

        public GameObject(string name)
        {
            this.name = name;
            transform = AddComponent<Transform>();
        }

        public Transform transform { get; }
        public bool activeSelf { get; private set; } = true;
        public bool activeInHierarchy => activeSelf && (transform.parent == null || transform.parent.gameObject.activeInHierarchy);

        public static GameObject CreatePrimitive(PrimitiveType type) => new GameObject(type.ToString());

        public void SetActive(bool value)
        {
            activeSelf = value;
            foreach (var behaviour in Descendants().SelectMany(each => each.GetComponents<MonoBehaviour>()).ToArray())
            {
                behaviour.CatchUp();
            }
        }

        public T AddComponent<T>() where T : Component => (T)AddComponent(typeof(T));

        public T[] GetComponents<T>() => Components.OfType<T>().ToArray();

        public T GetComponent<T>() => Components.OfType<T>().FirstOrDefault();

        internal IEnumerable<GameObject> Descendants() =>
            transform.Children.SelectMany(child => child.gameObject.Descendants()).Prepend(this);

        Component AddComponent(Type type)
        {
            foreach (var required in type.GetCustomAttributes<RequireComponent>(inherit: true))
            {
                if (!Components.Exists(required.Type.IsInstanceOfType))
                {
                    AddComponent(required.Type);
                }
            }
            var component = (Component)Activator.CreateInstance(type, nonPublic: true);
            component.gameObject = this;
            Components.Add(component);
            if (component is MonoBehaviour behaviour)
            {
                World.Behaviours.Add(behaviour);
                behaviour.CatchUp();
            }
            return component;
        }
    }

    public partial class Component : Object
    {
        public GameObject gameObject { get; internal set; }
        public Transform transform => gameObject.transform;

        public override string name
        {
            get => gameObject.name;
            set => gameObject.name = value;
        }

        public T GetComponent<T>() => gameObject.GetComponent<T>();

        public T[] GetComponents<T>() => gameObject.GetComponents<T>();

        public void GetComponents<T>(List<T> results)
        {
            results.Clear();
            results.AddRange(GetComponents<T>());
        }

        public bool TryGetComponent<T>(out T component) => (component = GetComponent<T>()) != null;

        public T GetComponentInParent<T>() =>
            TryGetComponent<T>(out var own) || transform.parent == null ? own : transform.parent.GetComponentInParent<T>();

        public T[] GetComponentsInChildren<T>() =>
            gameObject.Descendants().Where(each => each.activeInHierarchy).SelectMany(each => each.GetComponents<T>()).ToArray();
    }

    public class Behaviour : Component
    {
        bool m_Enabled = true;

        public bool enabled
        {
            get => m_Enabled;
            set
            {
                m_Enabled = value;
                (this as MonoBehaviour)?.CatchUp();
            }
        }

        public bool isActiveAndEnabled => enabled && gameObject.activeInHierarchy;
    }

    public partial class MonoBehaviour : Behaviour
    {
        readonly Dictionary<string, MethodInfo> m_Messages = new Dictionary<string, MethodInfo>();
        bool m_Awake;
        bool m_Live;

        public void StartCoroutine(IEnumerator routine) => World.StartCoroutine(this, routine);

        public void StopAllCoroutines() => World.StopCoroutines(this);

        /// <summary>Sends whichever of Awake, OnEnable and OnDisable is now due.</summary>
        internal void CatchUp()
        {
            if (!gameObject.activeInHierarchy)
            {
                StopAllCoroutines();
            }
            else if (!m_Awake)
            {
                m_Awake = true;
                Send("Awake");
            }
            if (m_Live != isActiveAndEnabled)
            {
                m_Live = !m_Live;
                Send(m_Live ? "OnEnable" : "OnDisable");
            }
        }

        internal void Send(string message)
        {
            const BindingFlags flags = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic;
            if (!m_Messages.TryGetValue(message, out var method))
            {
                for (var type = GetType(); method == null && type != null; type = type.BaseType)
                {
                    method = type.GetMethod(message, flags);
                }
                m_Messages[message] = method;
            }
            if (method != null)
            {
                World.Logged(() => method.Invoke(this, BindingFlags.DoNotWrapExceptions, null, null, null));
            }
        }
    }
}
